// Package controller publishes each Site in a ConfigMap.
package controller

import (
	"context"
	"os"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	webv1 "example.com/site-operator/api/v1"
)

// Page is the key of a Site's content in its ConfigMap.
const Page = "index.html"

// The example keeps its bug unless FIXED is set.
var fixed = os.Getenv("FIXED") != ""

// SiteReconciler reconciles Sites.
type SiteReconciler struct {
	client.Client
}

// SetupWithManager has it run when a Site's spec changes, or when somebody edits or deletes a published page.
func (r *SiteReconciler) SetupWithManager(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).
		For(&webv1.Site{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Owns(&corev1.ConfigMap{}, builder.WithPredicates(editedByOthers)).
		Complete(r)
}

// Reconcile publishes the page, and then says so in the Site's status.
func (r *SiteReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var site webv1.Site
	if err := r.Get(ctx, request.NamespacedName, &site); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	page := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: site.Namespace, Name: site.Name}}
	_, err := controllerutil.CreateOrUpdate(ctx, r.Client, page, func() error {
		page.Data = map[string]string{Page: site.Spec.Content}
		metav1.SetMetaDataAnnotation(&page.ObjectMeta, checksumAnnotation, checksum(page))
		return ctrl.SetControllerReference(&site, page, r.Scheme())
	})
	if err != nil || site.Status.PublishedGeneration == site.Generation {
		return ctrl.Result{}, err
	}
	site.Status.PublishedGeneration = site.Generation
	err = r.Status().Update(ctx, &site)
	if apierrors.IsConflict(err) && !fixed {
		// The bug. It counts on the other write to set off a new Reconcile, but a new label passes no predicate.
		return ctrl.Result{}, nil
	}
	return ctrl.Result{}, err
}
