import { showNotice } from "./notice.js";

const REFRESH_MS = 10_000;
const rows = document.getElementById("rows");
const links = () => [...rows.querySelectorAll("a")];

async function refresh() {
  if (document.hidden) return;
  try {
    const response = await fetch(`/worklist/rows${location.search}`, {
      signal: AbortSignal.timeout(REFRESH_MS),
    });
    // The session has ended, so take patient names off the screen.
    if (response.redirected || response.status === 403) return location.reload();
    if (!response.ok) throw new Error(response.statusText);
    const html = await response.text();
    const focused = links().find((link) => link === document.activeElement)?.href;
    rows.innerHTML = html;
    const banner = document.getElementById("banner");
    const alerts = document.getElementById("fresh-banner").innerHTML;
    if (banner.innerHTML !== alerts) banner.innerHTML = alerts;
    links().find((link) => link.href === focused)?.focus({ preventScroll: true });
    document.getElementById("stale").hidden = true;
  } catch {
    document.getElementById("stale").hidden = false;
  }
}

showNotice();
setInterval(refresh, REFRESH_MS);
document.addEventListener("visibilitychange", refresh);
