package s3store_test

import (
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

const claim = "orders-0/claims/1"

func isProbe(r *http.Request) bool {
	return strings.HasPrefix(keyOf(r), "orders-0/claims/strake-probe-")
}

func isConditional(r *http.Request) bool { return r.Header.Get("If-None-Match") != "" }

func TestAServerThatDoesNotHonourTheConditionIsNeverReliedOn(t *testing.T) {
	refusing := func(status int, code string) func(http.ResponseWriter, *http.Request) bool {
		return func(w http.ResponseWriter, r *http.Request) bool {
			if isConditional(r) {
				refuse(w, status, code)
			}
			return isConditional(r)
		}
	}
	for name, intercept := range map[string]func(http.ResponseWriter, *http.Request) bool{
		"it ignores it": func(_ http.ResponseWriter, r *http.Request) bool {
			r.Header.Del("If-None-Match")
			return false
		},
		"it does not implement it": refusing(http.StatusNotImplemented, "NotImplemented"),
		"it takes it for an error": refusing(http.StatusBadRequest, "InvalidArgument"),
		"it always fails it":       refusing(http.StatusPreconditionFailed, "PreconditionFailed"),
	} {
		b := &bucket{intercept: intercept}
		s := openSubject(t, b.serve(t))
		s.put(t, claim, "kept")
		for _, object := range []string{claim, "orders-0/claims/2"} {
			err := s.putIfAbsent(t.Context(), object, "new")
			require.ErrorIs(t, err, errors.ErrUnsupported, name)
			require.NotErrorIs(t, err, fs.ErrExist, name)
		}
		require.Equal(t, []string{claim}, b.keys(), name)
		require.Equal(t, "kept", s.get(t, claim, 0, -1), name)
	}
}

func TestAServerIsProbedOnceAndAgainOnlyAfterAFailure(t *testing.T) {
	var (
		down   atomic.Bool
		probes atomic.Int32
	)
	b := &bucket{intercept: func(w http.ResponseWriter, r *http.Request) bool {
		if isProbe(r) {
			probes.Add(1)
		}
		if down.Load() {
			refuse(w, http.StatusForbidden, "AccessDenied")
		}
		return down.Load()
	}}
	s := openSubject(t, b.serve(t))
	down.Store(true)
	err := s.putIfAbsent(t.Context(), claim, "first")
	require.ErrorContains(t, err, "AccessDenied")
	require.NotErrorIs(t, err, errors.ErrUnsupported)

	down.Store(false)
	require.NoError(t, s.putIfAbsent(t.Context(), claim, "first"))
	require.Equal(t, []string{claim}, b.keys())
	probes.Store(0)
	require.ErrorIs(t, s.putIfAbsent(t.Context(), claim, "second"), fs.ErrExist)
	require.Zero(t, probes.Load())
}

func TestAProbeThatSomeoneDeletesMeanwhileStillFindsTheConditionHonoured(t *testing.T) {
	var puts atomic.Int32
	b := new(bucket)
	b.intercept = func(_ http.ResponseWriter, r *http.Request) bool {
		if isProbe(r) && puts.Add(1) == 2 {
			b.answer(httptest.NewRecorder(), httptest.NewRequest(http.MethodDelete, r.URL.Path, nil))
		}
		return false
	}
	require.NoError(t, openSubject(t, b.serve(t)).putIfAbsent(t.Context(), claim, "first"))
	require.Equal(t, []string{claim}, b.keys())
}

func TestAProbeThatIsLeftBehindIsNotListed(t *testing.T) {
	b := &bucket{intercept: func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodDelete {
			refuse(w, http.StatusForbidden, "AccessDenied")
		}
		return r.Method == http.MethodDelete
	}}
	s := openSubject(t, b.serve(t))
	require.NoError(t, s.putIfAbsent(t.Context(), claim, "first"))
	require.Len(t, b.keys(), 2)
	require.Equal(t, []string{"1"}, s.list(t, "orders-0/claims"))
}

func TestAConflictIsTriedAgainAndProvesNothing(t *testing.T) {
	var conflicts atomic.Int32
	b := &bucket{intercept: func(w http.ResponseWriter, r *http.Request) bool {
		conflict := keyOf(r) == claim && conflicts.Add(-1) >= 0
		if conflict {
			refuse(w, http.StatusConflict, "ConditionalRequestConflict")
		}
		return conflict
	}}
	s := openSubject(t, b.serve(t))
	conflicts.Store(1000)
	err := s.putIfAbsent(t.Context(), claim, "first")
	require.ErrorContains(t, err, "ConditionalRequestConflict")
	require.NotErrorIs(t, err, fs.ErrExist)

	conflicts.Store(1)
	require.NoError(t, s.putIfAbsent(t.Context(), claim, "second"))
	conflicts.Store(1)
	require.ErrorIs(t, s.putIfAbsent(t.Context(), claim, "third"), fs.ErrExist)
	require.Equal(t, "second", s.get(t, claim, 0, -1))
}

func TestAnObjectWhoseAnswerIsLostDoesNotPassForSomeoneElses(t *testing.T) {
	var lost atomic.Bool
	b := new(bucket)
	b.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if keyOf(r) != claim || lost.Swap(true) {
			return false
		}
		b.answer(httptest.NewRecorder(), r)
		refuse(w, http.StatusGatewayTimeout, "GatewayTimeout")
		return true
	}
	err := openSubject(t, b.serve(t)).putIfAbsent(t.Context(), claim, "first")
	require.ErrorContains(t, err, "GatewayTimeout")
	require.NotErrorIs(t, err, fs.ErrExist)
	require.Equal(t, []string{claim}, b.keys())
}
