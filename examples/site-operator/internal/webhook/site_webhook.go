// Package webhook refuses Sites that hold a script.
package webhook

import (
	"context"
	"errors"
	"strings"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	webv1 "example.com/site-operator/api/v1"
)

// SetupWithManager serves the webhook at /validate-web-example-com-v1-site.
func SetupWithManager(manager ctrl.Manager) error {
	return ctrl.NewWebhookManagedBy(manager, &webv1.Site{}).WithValidator(validator{}).Complete()
}

type validator struct{}

func (validator) ValidateCreate(_ context.Context, site *webv1.Site) (admission.Warnings, error) {
	if strings.Contains(site.Spec.Content, "<script") {
		return nil, errors.New("a site may hold no script")
	}
	return nil, nil
}

func (v validator) ValidateUpdate(ctx context.Context, _, site *webv1.Site) (admission.Warnings, error) {
	return v.ValidateCreate(ctx, site)
}

func (validator) ValidateDelete(context.Context, *webv1.Site) (admission.Warnings, error) {
	return nil, nil
}
