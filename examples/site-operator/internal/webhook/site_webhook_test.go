package webhook

import (
	"context"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	webv1 "example.com/site-operator/api/v1"
)

func TestScriptsAreRefused(t *testing.T) {
	g := NewWithT(t)
	g.Expect(webv1.AddToScheme(scheme.Scheme)).To(Succeed())
	manifest := func(name string) []string { return []string{filepath.Join("..", "..", "config", name)} }
	environment := &envtest.Environment{
		CRDDirectoryPaths:     manifest("crd.yml"),
		WebhookInstallOptions: envtest.WebhookInstallOptions{Paths: manifest("webhook.yml")},
	}
	config, err := environment.Start()
	g.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { g.Expect(environment.Stop()).To(Succeed()) })

	serving := environment.WebhookInstallOptions
	server := webhook.NewServer(webhook.Options{
		Host: serving.LocalServingHost, Port: serving.LocalServingPort, CertDir: serving.LocalServingCertDir,
	})
	manager, err := ctrl.NewManager(config, ctrl.Options{WebhookServer: server, Metrics: metrics.Options{BindAddress: "0"}})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(SetupWithManager(manager)).To(Succeed())
	go manager.Start(t.Context())
	g.Eventually(func() error { return server.StartedChecker()(nil) }, "30s").Should(Succeed())

	create := func(content string) error {
		site := &webv1.Site{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "shop-"}}
		site.Spec.Content = content
		return manager.GetClient().Create(context.Background(), site, client.DryRunAll)
	}
	g.Eventually(create, "30s").WithArguments("<script>").Should(MatchError(apierrors.IsForbidden, "IsForbidden"))
	g.Expect(create("Open")).To(Succeed())
}
