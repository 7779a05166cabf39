"""What every part of the site uses: auth, middleware, rendering and paging."""
