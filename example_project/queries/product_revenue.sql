-- One product's revenue by day, on the scale fixture.
SELECT order_date, sum(revenue) AS revenue
FROM scale_sales
WHERE product_sk = 42
GROUP BY order_date;
