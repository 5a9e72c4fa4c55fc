tables:
  dim_product:
    key: product_sk
    suites: [expectations/dim_product.json]
  dim_customer:
    key: customer_sk
    history: {key: customer_id, valid_from: valid_from, valid_to: valid_to, current: is_current}
  bridge_product_tag:
    key: [product_sk, tag]
    weights: {key: product_sk, weight: share}
  fact_sales:
    key: [order_id, line_no]
    not_null: [revenue, cost]
    holds: ["units > 0"]
    references:
      - {key: product_sk, to: dim_product, unknown_member: -1, max_unknown_share: 1%}
      - {key: customer_sk, to: dim_customer}
    as_of: {key: customer_id, at: order_date, history: dim_customer}
    fresh: {column: source_sequence, at_least: 208}
    totals:
      count(*): 10
      count(distinct order_id): 8
      sum(units): 12
      sum(revenue): 820
      sum(cost): 495
      sum(revenue - cost): 325

  # The scale fixture: synthetic rows for skew, plans and timing.
  scale_product:
    key: product_sk
  scale_customer:
    key: customer_sk
  scale_sales:
    key: line_id
    references:
      - {key: product_sk, to: scale_product}
      - {key: customer_sk, to: scale_customer}
    totals: {count(*): 360000}
    skew:
      - {key: customer_sk, partitions: 8, max_ratio: 1.2}

queries:
  revenue_by_tag:
    sql: queries/revenue_by_tag.sql
  revenue_by_region:
    sql: queries/revenue_by_region.sql
    plan:
      uses_index: [ix_scale_sales_date_customer]
      no_full_scan: [scale_sales, scale_customer, scale_product]

gates:
  product_index:
    before: queries/product_revenue.sql
    change: changes/product_index.sql
    plan: {uses_index: [ix_scale_sales_product]}
    min_speedup: 2
