# For the proxies whose node.cluster is edge-eu.

name: edge-eu
layers: [regions/eu, "teams/*"]
