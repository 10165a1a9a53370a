// Small helpers for building the page and asking the server.

/** Strings among `children` become text nodes, so a label is never read as HTML. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export async function ask(route, parameters = {}) {
  const response = await fetch(`./${route}?${new URLSearchParams(parameters)}`);
  const body = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(body.error ?? `The server answered ${response.status}.`);
  return body;
}

export const count = (number) => number.toLocaleString("en-US");

const tooltip = element("div", { className: "tooltip", role: "tooltip", hidden: true });

export function showTooltip({ clientX, clientY }, ...children) {
  tooltip.replaceChildren(...children);
  tooltip.hidden = false;
  if (!tooltip.isConnected) document.body.append(tooltip);
  const below = clientY + 16 + tooltip.offsetHeight < innerHeight;
  tooltip.style.left = `${Math.max(0, Math.min(clientX + 12, innerWidth - tooltip.offsetWidth - 20))}px`;
  tooltip.style.top = `${below ? clientY + 16 : clientY - tooltip.offsetHeight - 8}px`;
}

export function hideTooltip() {
  tooltip.hidden = true;
}
