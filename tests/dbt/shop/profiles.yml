shop:
  target: dev
  outputs:
    dev: &dev
      type: duckdb
      path: "{{ env_var('SHOP_FILE', 'shop.duckdb') }}"
      config_options: {autoinstall_known_extensions: false}
    prod:
      <<: *dev
      schema: prod
