select sum(a.amount) as revenue
from {{ ref('lines') }} a
join {{ ref('lines') }} b on b.order_id = a.order_id
