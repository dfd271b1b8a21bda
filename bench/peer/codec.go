package main

import (
	"fmt"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
)

// vtMessage is what the build tag vtprotobuf adds to Envoy's messages. It adds no decoders.
type vtMessage interface {
	SizeVT() int
	MarshalToSizedBufferVTStrict([]byte) (int, error)
}

// codec encodes with vtprotobuf into gRPC's pooled buffers, and decodes as gRPC does by default.
type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(proto.Name)} }

func (codec) Marshal(value any) (mem.BufferSlice, error) {
	message, ok := value.(vtMessage)
	if !ok {
		// Falling back would quietly measure a slower peer.
		return nil, fmt.Errorf("%T has no vtprotobuf encoder: build with -tags vtprotobuf", value)
	}
	size := message.SizeVT()
	if mem.IsBelowBufferPoolingThreshold(size) {
		buffer := make([]byte, size)
		_, err := message.MarshalToSizedBufferVTStrict(buffer)
		return mem.BufferSlice{mem.SliceBuffer(buffer)}, err
	}
	pool := mem.DefaultBufferPool()
	buffer := pool.Get(size)
	if _, err := message.MarshalToSizedBufferVTStrict((*buffer)[:size]); err != nil {
		pool.Put(buffer)
		return nil, err
	}
	return mem.BufferSlice{mem.NewBuffer(buffer, pool)}, nil
}
