package host

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
)

// Source reports attributes of the node that the machine alone cannot tell.
type Source interface {
	Attributes(context.Context) (map[string]string, error)
}

const (
	sourceTimeout = 2 * time.Second
	// reportedFile keeps the sources' last answers, so that no template or service changes if the agent starts without them.
	reportedFile = "attributes.json"
)

// Unavailable says why a driver can start no task on this node, or returns nil. It still adopts those that run.
func Unavailable(d driver.Driver) error {
	if d, ok := d.(interface{ Unavailable() error }); ok {
		return d.Unavailable()
	}
	return nil
}

// initSources adds the drivers that are sources, and recalls what all have reported.
func (w *World) initSources() {
	node, sources := w.config.Node, map[string]Source{}
	maps.Copy(sources, w.config.Sources)
	if node.Joined() {
		sources["bridge"] = &bridgeSource{world: w}
	}
	node.Attributes = maps.Clone(node.Attributes)
	for name, d := range w.config.Drivers {
		if source, ok := d.(Source); ok {
			sources["driver."+name] = source
			delete(node.Attributes, "driver."+name) // It says itself whether it works.
		} else if Unavailable(d) != nil {
			delete(node.Attributes, "driver."+name)
		}
	}
	var reported messages.Reported
	loadState(w.config.Dir, reportedFile, &reported) // What is lost is asked for again.
	maps.DeleteFunc(reported, func(name string, _ map[string]string) bool { return sources[name] == nil })
	w.config.Sources = sources
	w.node.Store(new(node.WithReported(reported)))
}

// ReadAttributes asks some sources, and updates Node. One that does not answer keeps its last attributes.
func (w *World) ReadAttributes(ctx context.Context, sources []string) error {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	var asking sync.WaitGroup
	errs := make([]error, len(sources))
	for i, name := range sources {
		if source := w.config.Sources[name]; source != nil {
			asking.Go(func() {
				var attributes map[string]string
				if attributes, errs[i] = source.Attributes(ctx); errs[i] == nil {
					errs[i] = w.report(name, attributes)
				}
			})
		}
	}
	asking.Wait()
	return errors.Join(errs...)
}

func (w *World) report(source string, attributes map[string]string) error {
	maps.DeleteFunc(attributes, func(_, value string) bool { return value == "" })
	w.nodeMu.Lock()
	defer w.nodeMu.Unlock()
	if old, known := w.Node().Reported[source]; known && maps.Equal(old, attributes) {
		return nil
	}
	w.node.Store(new(w.Node().WithReported(messages.Reported{source: attributes})))
	return saveState(w.config.Dir, reportedFile, w.Node().Reported)
}

// requiringAttributes wraps lookup, and sets failure if it is asked for an attribute that the node lacks.
func (w *World) requiringAttributes(lookup interp.Lookup, failure *error) interp.Lookup {
	node := w.Node()
	return func(name string) (string, bool) {
		value, ok := lookup(name)
		if ok || !strings.HasPrefix(name, "attr.") {
			return value, ok
		}
		source := taskenv.SourceOf(name)
		if _, answered := node.Reported[source]; !answered && w.config.Sources[source] != nil {
			*failure = driver.NodeTrouble(fmt.Errorf("${%s} is not known until %s answers", name, strings.TrimPrefix(source, "driver.")))
		} else {
			*failure = driver.Fatal(fmt.Errorf("this node has no attribute ${%s}; correct the name, or write $${ for the text itself", name))
		}
		return "", false
	}
}
