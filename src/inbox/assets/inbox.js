// Local times, live updates and a few keys. Every page works without this.

const local = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit",
});

function timeLeft(seconds) {
  if (seconds <= 0) return "Out of time";
  const units = [[2 * 86400, 86400, "days"], [2 * 3600, 3600, "hours"], [120, 60, "min"], [0, 1, "s"]];
  const [, size, unit] = units.find(([from]) => seconds >= from);
  return `${Math.floor(seconds / size)} ${unit} left`;
}

function showTimes() {
  for (const time of document.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const countdown = time.closest("[data-left]");
    const seconds = (date - Date.now()) / 1000;
    const text = countdown ? timeLeft(seconds) : local.format(date);
    if (time.textContent !== text) Object.assign(time, { textContent: text, title: time.dateTime });
    countdown?.classList.toggle("soon", seconds < 300);
  }
}

// A part is replaced only when the server's version of it changes, so a note that is being typed stays.
const served = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));
const { changes, source = location.href } = document.querySelector("main").dataset;
const offline = document.getElementById("offline");
let stream, fetching, stale;

async function refresh() {
  stale = true;
  if (fetching) return;
  fetching = true;
  try {
    while (stale) {
      stale = false;
      const response = await fetch(source);
      if (response.redirected) return location.assign(response.url);
      if (!response.ok) throw new Error(response.statusText);
      update(new DOMParser().parseFromString(await response.text(), "text/html"));
    }
    offline.hidden = stream?.readyState !== EventSource.CLOSED;
  } catch {
    offline.hidden = false;
  } finally {
    fetching = false;
  }
}

function update(page) {
  const focused = document.activeElement.id;
  const note = document.getElementById("note")?.value;
  document.title = page.title;
  for (const [id, html] of served) {
    const part = page.getElementById(id);
    if (!part || part.innerHTML === html) continue;
    served.set(id, part.innerHTML);
    document.getElementById(id).replaceWith(part);
  }
  if (note) Object.assign(document.getElementById("note") ?? {}, { value: note });
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  showTimes();
}

// A browser has few connections to a host, so a tab that isn't showing gives its own up.
function follow() {
  stream?.close();
  if (document.hidden) return;
  stream = new EventSource(changes);
  stream.onmessage = refresh;
  stream.onerror = ({ target }) => {
    target.close();
    setTimeout(() => {
      if (stream === target) refresh().then(follow);
    }, 2000);
  };
}

// No key answers a question: that takes a deliberate press of its button.
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
  const rows = [...document.querySelectorAll("[data-row]")];
  const at = rows.indexOf(document.activeElement);
  const target = { j: rows[at + 1], k: rows[Math.max(at - 1, 0)], "/": document.querySelector("[type=search]") }[event.key];
  if (!target) return;
  event.preventDefault();
  target.focus();
});

showTimes();
setInterval(showTimes, 1000);
if (changes) {
  document.addEventListener("visibilitychange", follow);
  follow();
}
