// freshq work orders --group billing --persistent -- node handler.mjs
import { createInterface } from "node:readline";

for await (const line of createInterface({ input: process.stdin })) {
  try {
    console.error("billed order", JSON.parse(line).data.order.toString());
    console.log(JSON.stringify({ status: "completed" }));
  } catch (error) {
    console.log(JSON.stringify({ status: "failed", error: String(error) }));
  }
}
