package ui

import "net/http"

func (s *server) serve(w http.ResponseWriter, _ *http.Request) {
	render(w, http.StatusOK, frame{Title: "Overview", Node: s.node.Info().Name, Version: s.options.Version})
}
