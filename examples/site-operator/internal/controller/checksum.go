package controller

import (
	"crypto/sha256"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

const checksumAnnotation = "web.example.com/checksum"

func checksum(page *corev1.ConfigMap) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(page.Data[Page])))
}

// editedByOthers keeps the operator's own writes from waking it.
var editedByOthers = predicate.Funcs{
	CreateFunc: func(created event.CreateEvent) bool { return isEdited(created.Object.(*corev1.ConfigMap)) },
	UpdateFunc: func(updated event.UpdateEvent) bool { return isEdited(updated.ObjectNew.(*corev1.ConfigMap)) },
}

func isEdited(page *corev1.ConfigMap) bool {
	return page.Annotations[checksumAnnotation] != checksum(page)
}
