"""The pages and the JSON API. A page and its API route stand side by side in one module.

console/    for administrators: overview, studies, errors, audit trail, trends, users
reading/    for radiologists: the worklist, the case page and signing
viewer/     the slices and segments on the case page
signin/     signing in and out, and passwords
core/       what all of them use: auth, middleware, rendering and paging

`listening` holds the port and starts `process`, which serves the routes that `app` lists.
"""
