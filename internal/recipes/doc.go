// Package recipes runs the code of docs/recipes.md. It holds only tests.
package recipes
