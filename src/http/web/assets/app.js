// Signs the user in, opens the page that the address names, and keeps it fresh.

import { explain, forgetCredentials, get, hasCredentials, hasStatus, setCredentials } from "./api.js";
import { element, existing, heading, update } from "./dom.js";
import { onKey, showKeys } from "./keys.js";
import { connectionsPage, consumersPage } from "./pages/clients.js";
import { deadLettersPage } from "./pages/dead-letters.js";
import { overviewPage } from "./pages/overview.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";

const REFRESH_MILLIS = 2000;
const THEMES = ["system", "light", "dark"];
const THEME_STORED_AS = "dassie-theme";

const signInForm = existing("#sign-in", HTMLFormElement);
const main = existing("main", HTMLElement);
const themeButton = existing("#theme", HTMLButtonElement);

/** @type {Page | undefined} */
let current;

/** @type {(path: string[], state: URLSearchParams) => Page} */
function pageAt([section, vhost, name], state) {
  const queue = vhost !== undefined && name !== undefined ? { vhost, name } : undefined;
  if (!section) return overviewPage();
  if (section === "queues") return queue ? queuePage(queue) : queuesPage(state);
  if (section === "dead-letters") return deadLettersPage(queue);
  if (section === "connections") return connectionsPage(state);
  if (section === "consumers") return consumersPage(state);
  const content = [heading("No such page"), element("a", { href: "#/" }, "Go to the overview")];
  return { title: "No such page", content, refresh: async () => {} };
}

/** @type {(segment: string) => string} */
function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

function open() {
  const [, path = "", query = ""] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  const [segments, state] = [path.split("/").map(decode), new URLSearchParams(query)];
  current = pageAt(segments, state);
  document.title = `${current.title} · Dassie`;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${segments[0]}` ? "page" : null;
  }
  main.replaceChildren();
  update(main, current.content);
  scrollTo(0, 0);
  ((state.has("search") && main.querySelector("input")) || main).focus({ preventScroll: true });
  keepFresh(current);
}

/** The next refresh is timed from the end of this one, so a slow broker is asked less often. @param {Page} page */
async function keepFresh(page) {
  while (page === current) {
    if (!document.hidden) await refresh(page);
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLIS));
  }
}

/** @param {Page} page */
async function refresh(page) {
  let problem = "";
  try {
    await page.refresh();
  } catch (error) {
    // 401 is also the answer to a user who lacks one right, and who stays signed in.
    if (hasStatus(error, 401) && (await get(["whoami"]).then(() => false, isRefusal))) return signOut();
    problem = explain(error) + (hasStatus(error, 0) ? " What you see may be out of date." : "");
  }
  if (page === current) update(existing("#problem", HTMLElement), problem);
}

/** @type {(error: unknown) => boolean} */
const isRefusal = (error) => hasStatus(error, 401);

async function enter() {
  try {
    /** @type {{ name: string }} */
    const user = await get(["whoami"]);
    existing("#user", HTMLElement).textContent = user.name;
  } catch (error) {
    forgetCredentials();
    return showSignIn(`Cannot sign in: ${explain(error)}`);
  }
  signInForm.reset();
  signInForm.hidden = true;
  existing("#shell", HTMLElement).hidden = false;
  addEventListener("hashchange", open);
  addEventListener("keydown", onKey);
  open();
}

/** @param {string} problem */
function showSignIn(problem) {
  signInForm.hidden = false;
  existing("#sign-in-problem", HTMLElement).textContent = problem;
  signInForm.querySelector("input")?.focus();
}

/** Loading the page anew leaves nothing of what the user saw. */
function signOut() {
  forgetCredentials();
  location.reload();
}

/** @param {string} theme */
function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  themeButton.textContent = `Theme: ${theme}`;
  localStorage.setItem(THEME_STORED_AS, theme);
}

signInForm.addEventListener("submit", (event) => {
  event.preventDefault();
  const values = new FormData(signInForm);
  setCredentials(String(values.get("user")), String(values.get("password")));
  enter();
});
themeButton.addEventListener("click", () => {
  setTheme(THEMES[THEMES.indexOf(document.documentElement.dataset.theme ?? "") + 1] ?? "system");
});
existing("#sign-out", HTMLElement).addEventListener("click", signOut);
existing("#show-keys", HTMLElement).addEventListener("click", showKeys);

setTheme(localStorage.getItem(THEME_STORED_AS) ?? "system");
if (hasCredentials()) enter();
else showSignIn("");
