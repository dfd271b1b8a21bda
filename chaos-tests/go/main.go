// Calls an xds:/// target over and over, and prints the answer or the failure whenever it differs from the last.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	_ "google.golang.org/grpc/xds"
)

const (
	pause = 10 * time.Millisecond
	// The test ends this process; the limit is for when the test itself is killed.
	lifetime = 5 * time.Minute
)

// plain sends empty messages, and takes answers as text.
type plain struct{}

func (plain) Name() string                { return "proto" }
func (plain) Marshal(any) ([]byte, error) { return nil, nil }
func (plain) Unmarshal(data []byte, into any) error {
	*into.(*string) = string(data)
	return nil
}

func main() {
	channel, err := grpc.NewClient(os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	last := ""
	for end := time.Now().Add(lifetime); time.Now().Before(end); time.Sleep(pause) {
		var answer string
		call, cancel := context.WithTimeout(context.Background(), time.Minute)
		if err := channel.Invoke(call, "/test.Backend/Who", "", &answer, grpc.ForceCodec(plain{})); err != nil {
			answer = err.Error()
		}
		cancel()
		if answer != last {
			fmt.Println("answer:", answer)
			last = answer
		}
	}
}
