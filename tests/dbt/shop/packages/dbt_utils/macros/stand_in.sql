{# Stands in for the one test of dbt_utils that is imported, since packages are not downloaded. #}
{% test unique_combination_of_columns(model, combination_of_columns) %}
{% set listed = combination_of_columns | join(', ') %}
select {{ listed }} from {{ model }} group by {{ listed }} having count(*) > 1
{% endtest %}
