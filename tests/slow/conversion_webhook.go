// A conversion webhook that renames spec.size of v1 to spec.replicas in v2.
package main

import (
	"encoding/json"
	"log"
	"net"
	"net/http"
)

const certificates = "/tmp/k8s-webhook-server/serving-certs/"

type object = map[string]any

func convert(writer http.ResponseWriter, request *http.Request) {
	var review struct {
		APIVersion string
		Request    struct {
			UID, DesiredAPIVersion string
			Objects                []object
		}
	}
	if err := json.NewDecoder(request.Body).Decode(&review); err != nil {
		http.Error(writer, err.Error(), http.StatusBadRequest)
		return
	}
	for _, widget := range review.Request.Objects {
		widget["apiVersion"] = review.Request.DesiredAPIVersion
		widget["spec"] = object{"replicas": widget["spec"].(object)["size"]}
	}
	response := object{"uid": review.Request.UID, "convertedObjects": review.Request.Objects, "result": object{"status": "Success"}}
	writer.Header().Set("Content-Type", "application/json")
	if err := json.NewEncoder(writer).Encode(object{"apiVersion": review.APIVersion, "kind": "ConversionReview", "response": response}); err != nil {
		log.Print(err)
	}
}

func main() {
	listener, err := net.Listen("tcp", ":443")
	if err != nil {
		log.Fatal(err)
	}
	log.Print("listening")
	log.Fatal(http.ServeTLS(listener, http.HandlerFunc(convert), certificates+"tls.crt", certificates+"tls.key"))
}
