// The operator's manager, as it runs in its pod.
package main

import (
	"flag"
	"log"

	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	webv1 "example.com/site-operator/api/v1"
	"example.com/site-operator/internal/controller"
	"example.com/site-operator/internal/webhook"
)

func main() {
	elects := flag.Bool("leader-elect", false, "let only one replica act at a time")
	flag.Parse()
	ctrl.SetLogger(zap.New())
	if err := run(*elects); err != nil {
		log.Fatal(err)
	}
}

func run(elects bool) error {
	if err := webv1.AddToScheme(scheme.Scheme); err != nil {
		return err
	}
	manager, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		HealthProbeBindAddress:        ":8081",
		LeaderElection:                elects,
		LeaderElectionID:              "site-operator",
		LeaderElectionReleaseOnCancel: true,
	})
	if err != nil {
		return err
	}
	if err := (&controller.SiteReconciler{Client: manager.GetClient()}).SetupWithManager(manager); err != nil {
		return err
	}
	if err := webhook.SetupWithManager(manager); err != nil {
		return err
	}
	if err := manager.AddReadyzCheck("webhook", manager.GetWebhookServer().StartedChecker()); err != nil {
		return err
	}
	return manager.Start(ctrl.SetupSignalHandler())
}
