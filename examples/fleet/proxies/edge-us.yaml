# For the proxies whose node.cluster is edge-us.

name: edge-us
layers: [regions/us, "teams/*"]

# The teams' backends are further from these proxies.
patches:
  - target: { type: cluster }
    merge: { connect_timeout: 3s }
