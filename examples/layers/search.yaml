# A team's layer. Its virtual host joins the route table of that name.

name: teams/search
layer: true

resources:
  - "@type": type.googleapis.com/envoy.config.route.v3.RouteConfiguration
    name: web
    virtual_hosts:
      - name: search
        domains: [search.example]
        routes:
          - match: { prefix: / }
            route: { cluster: search }

  - "@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
    name: search
    type: EDS
    eds_cluster_config:
      eds_config: { ads: {} }
