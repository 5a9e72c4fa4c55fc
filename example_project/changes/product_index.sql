CREATE INDEX ix_scale_sales_product ON scale_sales (product_sk, order_date, revenue);
