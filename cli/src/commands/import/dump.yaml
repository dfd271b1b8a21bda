configs:
- "@type": type.googleapis.com/envoy.admin.v3.BootstrapConfigDump
  bootstrap:
    node: {id: sidecar~shop, cluster: shop, user_agent_name: envoy}
    dynamic_resources:
      ads_config: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: xds-grpc}}]}
    layered_runtime:
      layers:
      - {name: last, admin_layer: {}}
    tracing:
      http:
        name: zipkin
        typed_config: {"@type": type.googleapis.com/envoy.config.trace.v3.ZipkinConfig, collector_cluster: zipkin}
    static_resources:
      clusters: [{name: xds-grpc}, {name: sds-grpc}, {name: zipkin}]
- "@type": type.googleapis.com/envoy.admin.v3.ClustersConfigDump
  static_clusters:
  - cluster: {name: xds-grpc}
  - cluster: {name: sds-grpc}
  - cluster: {name: zipkin}
  dynamic_active_clusters:
  - cluster:
      name: web
      type: EDS
      eds_cluster_config: {eds_config: {ads: {}}}
      transport_socket:
        name: tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          common_tls_context:
            tls_certificate_sds_secret_configs:
            - name: default
              sds_config:
                api_config_source: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: sds-grpc}}]}
  - cluster:
      name: checked
      type: EDS
      eds_cluster_config: {eds_config: {path_config_source: {path: /etc/envoy/hosts.yaml}}}
      outlier_detection: {}
  dynamic_warming_clusters:
  - cluster: {name: fresh, type: ORIGINAL_DST, lb_policy: CLUSTER_PROVIDED}
- "@type": type.googleapis.com/envoy.admin.v3.EndpointsConfigDump
  dynamic_endpoint_configs:
  - endpoint_config:
      cluster_name: web
      endpoints: &hosts
      - locality: {}
        loadBalancingWeight: 0
        lb_endpoints:
        - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 1}}, health_check_config: {}}
          health_status: HEALTHY
          load_balancing_weight: 1
        - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 2}}, health_check_config: {}}
          health_status: UNHEALTHY
          load_balancing_weight: 1
      policy: {overprovisioning_factor: 140}
  - endpoint_config: {cluster_name: checked, endpoints: *hosts}
- "@type": type.googleapis.com/envoy.admin.v3.ListenersConfigDump
  static_listeners:
  - listener:
      address: {socket_address: {address: 127.0.0.1, port_value: 15090}}
      filter_chains:
      - filters:
        - name: tcp
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
            stat_prefix: tcp
            cluster: zipkin
  dynamic_listeners:
  - name: main
    active_state:
      listener:
        name: main
        address: {socket_address: {address: 127.0.0.1, port_value: 80}}
        filter_chains:
        - filters:
          - name: http
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
              stat_prefix: active
              rds:
                route_config_name: "80"
                config_source:
                  api_config_source: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: xds-grpc}}]}
                  initial_fetch_timeout: 0s
              http_filters:
              - name: istio.stats
                typed_config: {"@type": type.googleapis.com/stats.PluginConfig, reporter: SERVER_GATEWAY}
              - name: router
                typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
    warming_state:
      listener: {name: main}
  - name: bad
    error_state: {failed_configuration: {name: bad}, details: no address}
  - name: old
    draining_state:
      listener: {name: old}
- "@type": type.googleapis.com/envoy.admin.v3.RoutesConfigDump
  dynamic_route_configs:
  - route_config:
      name: "80"
      virtual_hosts:
      - name: all
        domains: ["*"]
        routes:
        - {match: {prefix: /gone}, route: {cluster: gone}}
        - {match: {prefix: /}, route: {cluster: web}}
- "@type": type.googleapis.com/envoy.admin.v3.SecretsConfigDump
  dynamic_active_secrets:
  - secret:
      name: default
      tls_certificate: {private_key: {inline_bytes: W3JlZGFjdGVkXQ==}}
