// Package isolatest gives tests an Isola: the one at ISOLA_URL, or else a stand-in for its
// gateway, written from its documents, that runs real sandboxes on the local driver.
package isolatest
