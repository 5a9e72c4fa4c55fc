# The constraints of schema.sql, for an engine that has none.
tables:
  dim_customer:
    key: customer_sk
    unique: [[customer_id, valid_from]]
    not_null: [[segment, valid_to, is_current]]
  dim_product: {key: product_id, not_null: [[name, category]]}
  dim_store: {key: store_id, not_null: [[region, city]]}
  bridge_product_tag:
    key: [product_id, tag]
    not_null: [weight_pct]
    references: [{key: product_id, to: dim_product}]
  fact_sales:
    key: [order_id, line_no]
    not_null: [[sale_date, customer_id, mode, qty, amount]]
    references: [{key: product_id, to: dim_product}, {key: store_id, to: dim_store, allow_nulls: true}]
  fact_returns:
    key: return_id
    not_null: [refund]
    references: [{key: product_id, to: dim_product}, {key: [order_id, line_no], to: fact_sales}]
