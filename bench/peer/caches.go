package main

import (
	"context"
	"maps"
	"strconv"
	"sync"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
)

const (
	snapshotName = "mesh"
	endpointType = resource.EndpointType
)

var typeURLs = []string{resource.ClusterType, endpointType, resource.ListenerType, resource.RouteType}

// batch holds resources by type URL and name.
type batch map[string]map[string]types.Resource

// byCluster gives all proxies one snapshot, so that a change is one call.
type byCluster struct{}

func (byCluster) ID(node *core.Node) string { return node.GetCluster() }

// caches serves some types from a LinearCache each, and the rest from one SnapshotCache.
type caches struct {
	mux       *cache.MuxCache
	linear    map[string]*cache.LinearCache
	snapshots cache.SnapshotCache
	current   [types.UnknownType]cache.Resources
	version   int
}

func newCaches(linearTypes ...string) *caches {
	c := &caches{
		mux: &cache.MuxCache{
			Classify:      (*cache.Request).GetTypeUrl,
			ClassifyDelta: (*cache.DeltaRequest).GetTypeUrl,
			Caches:        map[string]cache.Cache{},
		},
		linear: map[string]*cache.LinearCache{},
		// ADS mode is off: it compares every request's names with the snapshot, and the workload needs no ordering.
		snapshots: cache.NewSnapshotCache(false, byCluster{}, nil, cache.WithReuseUnchangedResources()),
	}
	for _, url := range typeURLs {
		c.mux.Caches[url] = c.snapshots
	}
	for _, url := range linearTypes {
		c.linear[url] = cache.NewLinearCache(url)
		c.mux.Caches[url] = c.linear[url]
	}
	return c
}

// apply makes one call to each cache that the batch touches. Types that it does not touch keep their version.
func (c *caches) apply(updates batch) error {
	c.version++
	snapshotChanged := false
	for url, resources := range updates {
		if linear, ok := c.linear[url]; ok {
			if err := linear.UpdateResources(resources, nil); err != nil {
				return err
			}
			continue
		}
		index := cache.GetResponseType(url)
		items := map[string]types.ResourceWithTTL{}
		maps.Copy(items, c.current[index].Items)
		for name, updated := range resources {
			items[name] = types.ResourceWithTTL{Resource: updated}
		}
		c.current[index] = cache.Resources{Version: strconv.Itoa(c.version), Items: items}
		snapshotChanged = true
	}
	if !snapshotChanged {
		return nil
	}
	return c.snapshots.SetSnapshot(context.Background(), snapshotName, &cache.Snapshot{Resources: c.current})
}

// queue merges the writes that arrive while a fan-out is under way, so that all that are due go in as one call.
type queue struct {
	mu      sync.Mutex
	pending batch
	wake    chan struct{}
}

func newQueue() *queue {
	return &queue{pending: batch{}, wake: make(chan struct{}, 1)}
}

func (q *queue) add(resources ...types.Resource) {
	q.mu.Lock()
	for _, added := range resources {
		url := resource.APITypePrefix + string(added.ProtoReflect().Descriptor().FullName())
		if q.pending[url] == nil {
			q.pending[url] = map[string]types.Resource{}
		}
		q.pending[url][cache.GetResourceName(added)] = added
	}
	q.mu.Unlock()
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// drainInto returns only when a cache fails.
func (q *queue) drainInto(c *caches) error {
	for {
		<-q.wake
		q.mu.Lock()
		due := q.pending
		q.pending = batch{}
		q.mu.Unlock()
		if err := c.apply(due); err != nil {
			return err
		}
	}
}
