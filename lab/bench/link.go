package main

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A link is a bare connection, for where a client's own work would blur the figure.
type link struct{ net.Conn }

func dial(ctx context.Context, on *broker) (link, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", on.addrs[0])
	return link{conn}, err
}

// ask takes only a version without tagged fields, whose response header is a correlation ID.
func (l link) ask(req kmsg.Request, resp kmsg.Response) error {
	if err := l.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return err
	}
	if _, err := l.Write(kmsg.NewRequestFormatter().AppendRequest(nil, req, 1)); err != nil {
		return err
	}
	var header struct{ Size, CorrelationID uint32 }
	if err := binary.Read(l, binary.BigEndian, &header); err != nil {
		return err
	}
	body := make([]byte, header.Size-4)
	if _, err := io.ReadFull(l, body); err != nil {
		return err
	}
	resp.SetVersion(req.GetVersion())
	return resp.ReadFrom(body)
}

// askEnds returns where a topic's partitions end, in one request. A missing one ends at -1.
func askEnds(ctx context.Context, on *broker, topic string) (ends []int64, err error) {
	l, err := dial(ctx, on)
	if err != nil {
		return nil, err
	}
	req, resp := kmsg.NewPtrListOffsetsRequest(), kmsg.NewPtrListOffsetsResponse()
	req.Version, req.ReplicaID, req.Topics = 2, -1, []kmsg.ListOffsetsRequestTopic{{Topic: topic}}
	for p := range int32(partitions) {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p, Timestamp: -1})
	}
	err = errors.Join(l.ask(req, resp), l.Close())
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			ends = append(ends, p.Offset)
		}
	}
	return ends, err
}
