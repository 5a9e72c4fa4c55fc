version: 2
sources:
  - name: landing
    schema: main
    tables:
      - name: raw_lines
        columns:
          - name: customer_id
            data_tests:
              - relationships: {to: "ref('customers')", field: id}
models:
  - name: customers
    constraints:
      - {type: primary_key, columns: [id]}
    columns:
      - name: id
        data_tests: [unique, not_null]
      - name: email
        data_tests:
          - unique
          - not_null: {config: {severity: warn}}
          - not_null: {name: few_without_email, config: {error_if: ">3", warn_if: ">2"}}
          - not_null: {name: early_have_email, config: {where: "id < 3"}}
      - name: tier
        data_tests:
          - accepted_values: {values: [gold, "o''clock"]}
          - accepted_values: {name: few_tiers, values: [gold], config: {error_if: ">2", warn_if: ">1"}}
    data_tests:
      - unique: {column_name: "lower(email)"}
  - name: lines
    constraints:
      - {type: check, expression: amount >= 0}
      - {type: foreign_key, columns: [customer_id], to: "ref('customers')", to_columns: [id]}
    data_tests:
      - dbt_utils.unique_combination_of_columns: {combination_of_columns: [order_id, line_no]}
    columns:
      - name: customer_id
        data_tests:
          - relationships: {to: "ref('customers')", field: id}
      - name: line_no
        data_tests:
          - accepted_values: {values: [1, 2], quote: false}
          - unique: {name: counted_its_own_way, config: {fail_calc: "0"}}
  - name: paid_lines
    columns:
      - name: amount
        data_tests: [not_null]
      - name: order_id
        data_tests:
          - unique: {config: {error_if: ">1", warn_if: ">1"}}
