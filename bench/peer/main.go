// Command peer is the go-control-plane server that Chancery is measured against.
//
// Its control API takes the same requests as Chancery's, so one driver serves both.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/sotw/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"
)

// A fixed window turns off gRPC's bandwidth probing, which costs a ping and its answer for most messages received.
const staticWindow = 1 << 20

func main() {
	variant := flag.String("variant", "linear", "the caches: snapshot, linear-eds or linear")
	xdsAddr := flag.String("xds-addr", "127.0.0.1:18000", "where proxies connect")
	adminAddr := flag.String("admin-addr", "127.0.0.1:18080", "where the control API is served")
	exitWithStdin := flag.Bool("exit-with-stdin", false, "stop when standard input closes")
	flag.Parse()

	if *exitWithStdin {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			os.Exit(0)
		}()
	}
	log.Fatal(serve(*variant, *xdsAddr, *adminAddr))
}

func serve(variant, xdsAddr, adminAddr string) error {
	var options []grpc.ServerOption
	var served *caches
	switch variant {
	case "snapshot":
		served = newCaches()
	case "linear-eds":
		served = newCaches(endpointType)
	case "linear":
		served = newCaches(typeURLs...)
		options = append(options,
			grpc.ForceServerCodecV2(newCodec()),
			grpc.StaticStreamWindowSize(staticWindow),
			grpc.StaticConnWindowSize(staticWindow))
	default:
		return fmt.Errorf("unknown variant %q", variant)
	}

	listener, err := net.Listen("tcp", xdsAddr)
	if err != nil {
		return err
	}
	xds := grpc.NewServer(options...)
	// Ordered ADS waits on one channel for each stream, where the default goes through reflect.Select.
	ads := server.NewServer(context.Background(), served.mux, nil, sotw.WithOrderedADS())
	discovery.RegisterAggregatedDiscoveryServiceServer(xds, ads)

	writes := newQueue()
	failed := make(chan error)
	go func() { failed <- writes.drainInto(served) }()
	go func() { failed <- xds.Serve(listener) }()
	go func() { failed <- http.ListenAndServe(adminAddr, controlAPI(writes)) }()
	return <-failed
}
