package main

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"runtime/debug"
	"slices"

	endpoint "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3" // Named by the listener.
	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

const maxBody = 64 << 20

// controlAPI answers a write as soon as it is queued.
func controlAPI(writes *queue) http.Handler {
	write := func(parse func(io.Reader) ([]types.Resource, error)) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			resources, err := parse(http.MaxBytesReader(w, r.Body, maxBody))
			if err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
				return
			}
			writes.add(resources...)
			_, _ = io.WriteString(w, `{"changed":true}`)
		}
	}
	const snapshot = "/v1/snapshots/" + snapshotName
	api := http.NewServeMux()
	api.Handle("PUT "+snapshot, write(parseResources))
	api.Handle("PATCH "+snapshot, write(parseResources))
	api.Handle("PUT "+snapshot+"/endpoints/{service}", write(parseAssignment))
	api.HandleFunc("GET /readyz", func(http.ResponseWriter, *http.Request) {})
	api.HandleFunc("POST /gc", func(http.ResponseWriter, *http.Request) {
		// Two collections, because a sync.Pool keeps its buffers through one.
		runtime.GC()
		debug.FreeOSMemory()
	})
	return api
}

func parseResources(body io.Reader) ([]types.Resource, error) {
	var document discovery.DiscoveryResponse
	if err := parseJSON(body, &document); err != nil {
		return nil, err
	}
	var resources []types.Resource
	for _, packed := range document.GetResources() {
		if !slices.Contains(typeURLs, packed.GetTypeUrl()) {
			return nil, fmt.Errorf("%q is not served", packed.GetTypeUrl())
		}
		unpacked, err := packed.UnmarshalNew()
		if err != nil {
			return nil, err
		}
		resources = append(resources, unpacked)
	}
	return resources, nil
}

func parseAssignment(body io.Reader) ([]types.Resource, error) {
	assignment := &endpoint.ClusterLoadAssignment{}
	return []types.Resource{assignment}, parseJSON(body, assignment)
}

func parseJSON(body io.Reader, into proto.Message) error {
	text, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	return protojson.Unmarshal(text, into)
}
