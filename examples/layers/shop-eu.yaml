# A snapshot over the base and every team's layer, with two differences of its own.

name: shop-eu
layers: [base, "teams/*"]

patches:
  - target: { type: cluster, name: app }
    merge: { per_connection_buffer_limit_bytes: 32768 }
  - target: { type: route, name: web }
    json:
      - { op: replace, path: /virtual_hosts/0/routes/0/route/timeout, value: 9s }
