// Package v1 has the Site resource.
package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is where Sites are served.
var GroupVersion = schema.GroupVersion{Group: "web.example.com", Version: "v1"}

// AddToScheme registers Site.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &Site{}, &SiteList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

// Site is a web page, which the operator publishes in a ConfigMap of the same name.
type Site struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   SiteSpec   `json:"spec"`
	Status SiteStatus `json:"status,omitempty"`
}

// SiteSpec is what the user wants.
type SiteSpec struct {
	Content string `json:"content"`
}

// SiteStatus is what the operator has done.
type SiteStatus struct {
	PublishedGeneration int64 `json:"publishedGeneration,omitempty"`
}

// SiteList is a list of Sites.
type SiteList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Site `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (site *Site) DeepCopyObject() runtime.Object {
	copied := *site
	site.ObjectMeta.DeepCopyInto(&copied.ObjectMeta)
	return &copied
}

// DeepCopyObject implements runtime.Object.
func (list *SiteList) DeepCopyObject() runtime.Object {
	copied := &SiteList{TypeMeta: list.TypeMeta, ListMeta: *list.ListMeta.DeepCopy()}
	for _, site := range list.Items {
		copied.Items = append(copied.Items, *site.DeepCopyObject().(*Site))
	}
	return copied
}
