package controller

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	webv1 "example.com/site-operator/api/v1"
)

var _ = Describe("A Site", func() {
	var site *webv1.Site
	var page *corev1.ConfigMap

	expectPublished := func(ctx SpecContext, content string) {
		GinkgoHelper()
		Eventually(func(g Gomega) {
			g.Expect(k8sClient.Get(ctx, client.ObjectKeyFromObject(site), page)).To(Succeed())
			g.Expect(page.Data[Page]).To(Equal(content))
			g.Expect(k8sClient.Get(ctx, client.ObjectKeyFromObject(site), site)).To(Succeed())
			g.Expect(site.Status.PublishedGeneration).To(Equal(site.Generation), "the status lags behind")
		}).Should(Succeed())
	}

	BeforeEach(func(ctx SpecContext) {
		site = &webv1.Site{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "shop-"}}
		site.Spec.Content = "Open"
		page = &corev1.ConfigMap{}
		Expect(k8sClient.Create(ctx, site)).To(Succeed())
		expectPublished(ctx, "Open")
	})

	AfterEach(func(ctx SpecContext) {
		Expect(k8sClient.Delete(ctx, site)).To(Succeed())
	})

	It("is published again when it changes", func(ctx SpecContext) {
		site.Spec.Content = "Closed"
		Expect(k8sClient.Update(ctx, site)).To(Succeed())
		expectPublished(ctx, "Closed")
	})

	It("gets its page back after an edit", func(ctx SpecContext) {
		page.Data[Page] = "Defaced"
		Expect(k8sClient.Update(ctx, page)).To(Succeed())
		expectPublished(ctx, "Open")
	})
})
