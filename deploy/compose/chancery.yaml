# What the three replicas share. The keys are the flags of `chancery serve`.
data_dir: /var/lib/chancery
xds_addr: 0.0.0.0:18000
admin_addr: 0.0.0.0:18080
peer_addr: 0.0.0.0:18100
initial_cluster: a=a:18100,b=b:18100,c=c:18100
tls_cert: /secrets/member-compose.pem
tls_key: /secrets/member-compose.key
tls_ca: /secrets/ca.pem
root_token_file: /secrets/root.token
key_file: /secrets/data.keys
