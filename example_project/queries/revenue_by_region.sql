-- One day's revenue, on the scale fixture.
SELECT c.region, p.category, sum(s.revenue) AS revenue
FROM scale_sales AS s
JOIN scale_customer AS c ON c.customer_sk = s.customer_sk
JOIN scale_product AS p ON p.product_sk = s.product_sk
WHERE s.order_date = '2026-03-02'
GROUP BY c.region, p.category;
