-- Revenue by the customer's region on the day of the sale, shared out over each product's tags.
SELECT c.region, t.tag, sum(s.revenue * t.share) AS revenue
FROM fact_sales AS s
JOIN dim_customer AS c
  ON c.customer_id = s.customer_id
  AND s.order_date >= c.valid_from
  AND (s.order_date < c.valid_to OR c.valid_to IS NULL)
JOIN bridge_product_tag AS t ON t.product_sk = s.product_sk
GROUP BY c.region, t.tag;
