// The network's diagram. It is one stop for the Tab key, and the arrow keys move among its nodes.
// The node that has the focus shows its links, in the drawing and in words.

function startDiagram(diagram) {
  const nodes = [...diagram.querySelectorAll(".node")];
  const links = [...diagram.querySelectorAll(".link")];
  const readout = document.getElementById("readout");
  const titleOf = (element) => element.querySelector("title").textContent;
  const place = (node, axis) => parseFloat(node.querySelector("circle").getAttribute(axis));

  function show(node) {
    const number = String(nodes.indexOf(node));
    const own = links.filter((link) => link.dataset.ends.split(" ").includes(number));
    for (const each of nodes) each.tabIndex = each === node ? 0 : -1;
    for (const link of links) link.classList.toggle("other", !own.includes(link));
    readout.textContent = [node, ...own.reverse()].map(titleOf).join("\n");
  }

  // The next column is the nearest one on that side, and the next node in it the nearest in height.
  function neighbour(node, right, down) {
    const across = (other) => place(other, "cx") - place(node, "cx");
    const along = (other) => place(other, "cy") - place(node, "cy");
    const distance = (other) => 1000 * Math.abs(across(other)) + Math.abs(along(other));
    const beyond = (other) => (right ? right * across(other) > 0 : !across(other) && down * along(other) > 0);
    return nodes.filter(beyond).sort((a, b) => distance(a) - distance(b))[0];
  }

  const directions = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  diagram.addEventListener("keydown", (event) => {
    if (!directions[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    neighbour(event.target, ...directions[event.key])?.focus();
  });
  diagram.addEventListener("focusin", (event) => show(event.target));
  diagram.addEventListener("focusout", () => links.forEach((link) => link.classList.remove("other")));
  nodes.forEach((node, index) => (node.tabIndex = index ? -1 : 0));
  readout.textContent = "Click a node, or press Tab and then the arrow keys, to read its links.";
}

document.querySelectorAll(".network").forEach(startDiagram);
