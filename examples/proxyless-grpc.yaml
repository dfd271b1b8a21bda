# Routing for gRPC clients that speak xDS themselves, and dial "xds:///greeter".
#
#   chancery apply -f examples/proxyless-grpc.yaml
#   chancery bootstrap --grpc --node-id client-1 --node-cluster grpc-clients > xds.json
#   export GRPC_XDS_BOOTSTRAP=$PWD/xds.json

name: grpc-clients

resources:
  - "@type": type.googleapis.com/envoy.config.listener.v3.Listener
    name: greeter # the name that clients dial
    api_listener:
      api_listener:
        "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
        stat_prefix: greeter
        rds:
          route_config_name: greeter
          config_source: { ads: {} }
        http_filters: # gRPC requires the router
          - name: envoy.filters.http.router
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  - "@type": type.googleapis.com/envoy.config.route.v3.RouteConfiguration
    name: greeter
    virtual_hosts:
      - name: greeter
        domains: [greeter]
        routes:
          - match: { prefix: "" }
            route: { cluster: greeter }

  - "@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
    name: greeter
    type: EDS
    eds_cluster_config:
      eds_config: { ads: {} }

  - "@type": type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment
    cluster_name: greeter
    endpoints:
      # gRPC requires a locality, and ignores a group that has no weight.
      - locality: { region: local }
        load_balancing_weight: 1
        lb_endpoints:
          - endpoint:
              address:
                socket_address: { address: 127.0.0.1, port_value: 50051 }
