package kubefault

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync/atomic"

	"k8s.io/client-go/rest"
)

// T is the part of testing.TB that is needed. GinkgoT() has it too.
type T interface {
	Helper()
	Name() string
	Cleanup(func())
	Fatalf(format string, arguments ...any)
}

// Faults are the rules of one call of Inject.
type Faults struct {
	t    T
	api  controlAPI
	plan string
}

// Counters say what has become of one rule.
type Counters struct {
	// Matched counts the calls, watches or connections that fitted the rule while it was on.
	Matched int `json:"matched"`
	// Fired counts those that it altered.
	Fired int `json:"fired"`
	// Skipped counts those that it chose and could not alter.
	Skipped int `json:"skipped"`
}

var (
	plans       atomic.Int64
	notInName   = regexp.MustCompile(`[^A-Za-z0-9_.]+`)
	leadingTabs = regexp.MustCompile(`(?m)^\t+`)
)

// Inject puts rules in force on the cluster of config, until the test's cleanup. They are written as a plan's list is:
//
//	faults := kubefault.Inject(t, config, `
//		- name: lost-race
//		  match: {link: kube, verb: update, subresource: status}
//		  when: {count: 1}
//		  fault: conflict`)
//
// It fails the test if the rules are wrong, or if the test does not run under kubefault.
func Inject(t T, config *rest.Config, rules string) *Faults {
	t.Helper()
	api, err := controlAPIFor(config)
	if err != nil {
		t.Fatalf("kubefault: %v", err)
	}
	// Packages that share a lab share its plans.
	plan := fmt.Sprintf("%d.%d-%.80s", os.Getpid(), plans.Add(1), notInName.ReplaceAllString(t.Name(), "-"))
	faults := &Faults{t: t, api: api, plan: plan}
	if err := api.send(http.MethodPut, plan+"?ttl=none", planOf(rules), nil); err != nil {
		t.Fatalf("kubefault: %v", err)
	}
	t.Cleanup(faults.Lift)
	return faults
}

// planOf puts the rules first, so that a message has their own line numbers, plus one.
func planOf(rules string) string {
	// gofmt indents with tabs, which YAML forbids.
	rules = leadingTabs.ReplaceAllStringFunc(rules, func(tabs string) string { return strings.Repeat("  ", len(tabs)) })
	return "rules:\n " + strings.ReplaceAll(rules, "\n", "\n ") + "\napiVersion: kubefault/v1\nkind: Plan\n"
}

// Lift ends the faults ahead of the test's cleanup. Their counters stay readable.
func (faults *Faults) Lift() {
	faults.t.Helper()
	// The socket goes with its control plane, which the test may have stopped already.
	if err := faults.api.send(http.MethodDelete, faults.plan, "", nil); err != nil && !errors.Is(err, fs.ErrNotExist) {
		faults.t.Fatalf("kubefault: %v", err)
	}
}

// Counters returns those of the rule with this name.
func (faults *Faults) Counters(rule string) Counters {
	faults.t.Helper()
	var status struct {
		Rules []struct {
			Name string `json:"name"`
			Counters
		} `json:"rules"`
	}
	if err := faults.api.send(http.MethodGet, faults.plan, "", &status); err != nil {
		faults.t.Fatalf("kubefault: %v", err)
	}
	for _, each := range status.Rules {
		if each.Name == rule {
			return each.Counters
		}
	}
	faults.t.Fatalf("kubefault: no rule called %q was injected", rule)
	return Counters{}
}
