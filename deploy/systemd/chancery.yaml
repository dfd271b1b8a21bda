# The keys are the flags of `chancery serve --help`. As it stands, this is a cluster of one on loopback.
# Edit it before the first start: the data folder remembers the name and the cluster that it began with.

name: a
# The unit lets the replica write nowhere else.
data_dir: /var/lib/chancery

# region: eu
# xds_addr: 0.0.0.0:18000
# admin_addr: 0.0.0.0:18080
# peer_addr: 0.0.0.0:18100

# The same on each founding member. A later one has `join` and `advertise_peer_addr` instead.
# initial_cluster:
#   a: a.example.com:18100
#   b: b.example.com:18100
#   c: c.example.com:18100

# Addresses beyond loopback need TLS and a token. Give these files the group chancery and the mode 640.
# tls_cert: /etc/chancery/member.pem
# tls_key: /etc/chancery/member.key
# tls_ca: /etc/chancery/ca.pem
# root_token_file: /etc/chancery/root.token
# key_file: /etc/chancery/data.keys
