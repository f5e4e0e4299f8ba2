//go:build marked

// Package marked tests the same controller with kubefault's Go module.
package marked

import (
	"context"
	"log"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"kubefault"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	webv1 "example.com/site-operator/api/v1"
	"example.com/site-operator/internal/controller"
)

var (
	config    *rest.Config
	k8sClient client.Client
)

func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func TestMain(m *testing.M) {
	ctrl.SetLogger(zap.New())
	must(webv1.AddToScheme(scheme.Scheme))
	environment := &envtest.Environment{CRDDirectoryPaths: []string{filepath.Join("..", "..", "config", "crd.yml")}}
	var err error
	config, err = environment.Start()
	must(err)
	defer func() { must(environment.Stop()) }()
	k8sClient, err = client.New(config, client.Options{})
	must(err)

	// This is the one line: faults hit the calls of this manager, and no others.
	manager, err := ctrl.NewManager(kubefault.Mark(config), ctrl.Options{Metrics: metrics.Options{BindAddress: "0"}})
	must(err)
	must((&controller.SiteReconciler{Client: manager.GetClient()}).SetupWithManager(manager))
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() { must(manager.Start(ctx)) }()
	m.Run()
}

func publish(t *testing.T) {
	g := NewWithT(t)
	site := &webv1.Site{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "shop-"}}
	g.Expect(k8sClient.Create(t.Context(), site)).To(Succeed())
	g.Eventually(func() (int64, error) {
		err := k8sClient.Get(t.Context(), client.ObjectKeyFromObject(site), site)
		return site.Status.PublishedGeneration, err
	}, "5s").Should(Equal(site.Generation), "the status lags behind")
}

func TestSiteIsPublished(t *testing.T) {
	publish(t)
}

func TestConflictIsRetried(t *testing.T) {
	faults := kubefault.Inject(t, config, `
		- name: lost-race
		  match: {link: kube, verb: update, resource: sites, subresource: status}
		  when: {count: 2}
		  fault: conflict`)
	publish(t)
	NewWithT(t).Expect(faults.Counters("lost-race").Fired).To(Equal(2))
}
