# The base, as this region needs it.

name: regions/us
layer: true
layers: [base]

patches:
  - target: { type: route, name: web }
    merge:
      response_headers_to_add:
        - header: { key: x-region, value: us }
