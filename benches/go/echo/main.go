// Echo servers in Go to measure against.
//
//	echo net|gnet|nbio PORT WORKERS BLOCK_MS
//
// A read that starts with 'B' blocks its thread for BLOCK_MS before it is echoed.
package main

import (
	"log"
	"net"
	"os"
	"runtime"
	"strconv"
	"syscall"

	"github.com/lesismal/nbio"
	"github.com/panjf2000/gnet/v2"
)

var blockFor syscall.Timespec

// work blocks in a system call, as file IO does; time.Sleep would only park the goroutine.
func work(message []byte) {
	if len(message) > 0 && message[0] == 'B' {
		left := blockFor
		for syscall.Nanosleep(&left, &left) == syscall.EINTR {
		}
	}
}

func serveNet(addr string) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			buf := make([]byte, 2048)
			for {
				n, err := conn.Read(buf)
				if err != nil {
					return
				}
				work(buf[:n])
				if _, err := conn.Write(buf[:n]); err != nil {
					return
				}
			}
		}()
	}
}

type gnetEcho struct{ gnet.BuiltinEventEngine }

func (*gnetEcho) OnTraffic(conn gnet.Conn) gnet.Action {
	message, _ := conn.Next(-1)
	work(message)
	if _, err := conn.Write(message); err != nil {
		return gnet.Close
	}
	return gnet.None
}

func serveNbio(addr string, workers int) error {
	engine := nbio.NewEngine(nbio.Config{Network: "tcp", Addrs: []string{addr}, NPoller: workers})
	engine.OnData(func(conn *nbio.Conn, message []byte) {
		work(message)
		if _, err := conn.Write(message); err != nil {
			conn.Close()
		}
	})
	if err := engine.Start(); err != nil {
		return err
	}
	select {}
}

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: echo net|gnet|nbio PORT WORKERS BLOCK_MS")
	}
	addr := "127.0.0.1:" + os.Args[2]
	workers, err := strconv.Atoi(os.Args[3])
	if err != nil {
		log.Fatal(err)
	}
	blockMs, err := strconv.Atoi(os.Args[4])
	if err != nil {
		log.Fatal(err)
	}
	blockFor = syscall.NsecToTimespec(int64(blockMs) * 1_000_000)
	switch os.Args[1] {
	case "net":
		runtime.GOMAXPROCS(workers)
		log.Fatal(serveNet(addr))
	case "gnet":
		log.Fatal(gnet.Run(&gnetEcho{}, "tcp://"+addr, gnet.WithNumEventLoop(workers), gnet.WithReuseAddr(true)))
	case "nbio":
		log.Fatal(serveNbio(addr, workers))
	}
	log.Fatal("unknown server ", os.Args[1])
}
