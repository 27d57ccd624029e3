// A WebSocket echo on nbio, to measure against.
//
//	websocket PORT WORKERS
package main

import (
	"log"
	"net/http"
	"os"
	"strconv"

	"github.com/lesismal/nbio/logging"
	"github.com/lesismal/nbio/nbhttp"
	"github.com/lesismal/nbio/nbhttp/websocket"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: websocket PORT WORKERS")
	}
	workers, err := strconv.Atoi(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	logging.SetLevel(logging.LevelError)
	upgrader := websocket.NewUpgrader()
	upgrader.KeepaliveTime = 0
	upgrader.OnMessage(func(conn *websocket.Conn, kind websocket.MessageType, message []byte) {
		if conn.WriteMessage(kind, message) != nil {
			conn.Close()
		}
	})
	upgrade := func(response http.ResponseWriter, request *http.Request) {
		if _, err := upgrader.Upgrade(response, request, nil); err != nil {
			log.Print(err)
		}
	}
	engine := nbhttp.NewEngine(nbhttp.Config{
		Network:                 "tcp",
		Addrs:                   []string{"127.0.0.1:" + os.Args[1]},
		NPoller:                 workers,
		Handler:                 http.HandlerFunc(upgrade),
		ReleaseWebsocketPayload: true,
	})
	upgrader.Engine = engine
	if err := engine.Start(); err != nil {
		log.Fatal(err)
	}
	select {}
}
