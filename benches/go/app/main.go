// The shop of benches/compare/servers/app, as a Go expert would write it.
//
//	app PORT CORES "UPSTREAM_PORT DATABASE"
package main

import (
	"database/sql"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"

	_ "github.com/mattn/go-sqlite3"
	"golang.org/x/crypto/bcrypt"
)

const connections = 8

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func route(pattern string, answer func(*http.Request) (string, error)) {
	http.HandleFunc("GET "+pattern, func(w http.ResponseWriter, r *http.Request) {
		body, err := answer(r)
		if err != nil {
			log.Print("a request failed: ", err)
			w.WriteHeader(http.StatusInternalServerError)
		}
		io.WriteString(w, body)
	})
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal(`usage: app PORT CORES "UPSTREAM_PORT DATABASE"`)
	}
	cores := must(strconv.Atoi(os.Args[2]))
	upstream, path, _ := strings.Cut(os.Args[3], " ")
	// Go preempts a goroutine only after 10 ms. So hashing is limited, and gets threads of its own.
	runtime.GOMAXPROCS(2 * cores)
	hashing := make(chan struct{}, cores)
	debug.SetGCPercent(400)

	db := must(sql.Open("sqlite3", "file:"+path+"?_busy_timeout=30000&_synchronous=NORMAL"))
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	item := must(db.Prepare("SELECT name FROM items WHERE id = ?"))
	order := must(db.Prepare("INSERT INTO orders (item) VALUES (?)"))
	receipt := must(db.Prepare("UPDATE orders SET receipt = 'for item ' || item WHERE id = ?"))
	account := must(db.Prepare("SELECT hash FROM accounts"))
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1024}}

	route("/{$}", func(*http.Request) (string, error) { return "hello", nil })
	route("/item/{id}", func(r *http.Request) (string, error) {
		var name string
		err := item.QueryRow(r.PathValue("id")).Scan(&name)
		return name, err
	})
	route("/buy/{id}", func(r *http.Request) (string, error) {
		result, err := order.Exec(r.PathValue("id"))
		if err != nil {
			return "", err
		}
		id := must(result.LastInsertId())
		go func() { must(receipt.Exec(id)) }()
		return fmt.Sprint(id), nil
	})
	route("/login", func(*http.Request) (string, error) {
		var hash []byte
		if err := account.QueryRow().Scan(&hash); err != nil {
			return "", err
		}
		hashing <- struct{}{}
		defer func() { <-hashing }()
		return "", bcrypt.CompareHashAndPassword(hash, []byte("correct horse"))
	})
	route("/quote", func(*http.Request) (string, error) {
		response, err := client.Get("http://127.0.0.1:" + upstream + "/")
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return string(body), err
	})
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[1], nil))
}
