#!/bin/sh
# Keeps the CA and all secrets in one volume, and copies to each service's volume only what that service needs.
set -eu
umask 077
cd /out/authority

# Files get their names last: an interrupted run leaves no empty secret, and a running replica reads no half.
generate() { # FILE [PREFIX]
    [ ! -e "$1" ] || return 0
    echo "${2:-}$(od -An -N32 -tx1 -v /dev/urandom | tr -d ' \n')" >new
    mv new "$1"
}

give() { # SERVICE USER FILE...
    folder=/out/$1 user=$2
    shift 2
    for file; do
        install --owner="$user" --mode=400 "$file" "$folder/new"
        mv "$folder/new" "$folder/$file"
    done
}

generate root.token
generate data.keys "first "
generate password
chancery certs --dir . --member compose --host a,b,c,chancery --proxy edge
chancery bootstrap --xds chancery:18000 --node-id edge-1 --node-cluster edge \
    --tls-cert /secrets/proxy-edge.pem --tls-key /secrets/proxy-edge.key --tls-ca /secrets/ca.pem >bootstrap.yaml

give replica 65532 ca.pem member-compose.key member-compose.pem root.token data.keys
give envoy 101 ca.pem proxy-edge.key proxy-edge.pem bootstrap.yaml
give prometheus 65534 ca.pem
give grafana 472 password
