# A layer: what every proxy has. No proxy is served from it directly.

name: base
layer: true

resources:
  - "@type": type.googleapis.com/envoy.config.route.v3.RouteConfiguration
    name: web
    virtual_hosts:
      - name: shop
        domains: ["*"]
        routes:
          - match: { prefix: / }
            route: { cluster: app, timeout: 5s }

  - "@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
    name: app
    type: EDS
    connect_timeout: 1s
    eds_cluster_config:
      eds_config: { ads: {} }
