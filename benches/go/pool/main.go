// Task pools in Go to measure against. Prints tasks per second, peak KiB and allocations per task.
//
//	pool ants|ants-func|ants-multi|go CAPACITY TASKS SLEEP_MICROSECONDS SUBMITTERS
package main

import (
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/panjf2000/ants/v2"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	if len(os.Args) != 6 {
		log.Fatal("usage: pool ants|ants-func|ants-multi|go CAPACITY TASKS SLEEP_MICROSECONDS SUBMITTERS")
	}
	number := func(index int) int { return must(strconv.Atoi(os.Args[index])) }
	capacity, tasks, submitters := number(2), number(3), number(5)
	sleep := time.Duration(number(4)) * time.Microsecond

	var done sync.WaitGroup
	done.Add(tasks)
	task := func() {
		if sleep > 0 {
			time.Sleep(sleep)
		}
		done.Done()
	}
	submit := func(task func()) error { go task(); return nil }
	switch os.Args[1] {
	case "ants":
		submit = must(ants.NewPool(capacity)).Submit
	case "ants-multi":
		submit = must(ants.NewMultiPool(2, capacity/2, ants.RoundRobin)).Submit
	case "ants-func":
		pool := must(ants.NewPoolWithFuncGeneric(capacity, func(int) { task() }))
		submit = func(func()) error { return pool.Invoke(0) }
	}

	start := time.Now()
	for range submitters {
		go func() {
			for range tasks / submitters {
				if err := submit(task); err != nil {
					log.Fatal(err)
				}
			}
		}()
	}
	done.Wait()
	rate := float64(tasks) / time.Since(start).Seconds()

	// Not getrusage, whose peak includes that of the process that started this one.
	peak := regexp.MustCompile(`VmHWM:\s+(\d+)`).FindSubmatch(must(os.ReadFile("/proc/self/status")))[1]
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	fmt.Printf("%.0f %s %f\n", rate, peak, float64(memory.Mallocs)/float64(tasks))
}
