// Builds elements. A child that is a string becomes a text node, so no text is ever read as markup.

/** `h("a.button.primary", {href, onclick}, ...children)`. The attributes are optional; null and false are left out. */
export function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  return applyProperties(document.createElement(tag), classes, rest);
}

export function svg(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  return applyProperties(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Like `setChildren`, for content that is redrawn often. It keeps the focus, and skips unchanged content. */
export function updateChildren(element, ...children) {
  const next = setChildren(element.cloneNode(), children);
  if (next.isEqualNode(element)) return;
  const stops = () => [...element.querySelectorAll("a, button, summary, [tabindex]")];
  const focused = document.activeElement;
  const place = stops().indexOf(focused);
  element.replaceChildren(...next.childNodes);
  if (place >= 0) (stops().find((each) => each.isEqualNode(focused)) ?? stops()[place])?.focus({ preventScroll: true });
}

/** Announces the text to screen readers. */
export function announce(words) {
  const region = document.getElementById("announcer");
  region.append(h("p", words));
  if (region.children.length > 5) region.firstChild.remove();
}

function applyProperties(element, classes, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, rest);
}
