select c.tier, sum(l.amount) as revenue
from {{ ref('paid_lines') }} l
left join {{ ref('customers') }} c on c.id = l.customer_id
group by c.tier
