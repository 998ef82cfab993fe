// Runs one auction with nothing but the .proto file.
//
//   npm ci --prefix examples/node
//   node examples/node/auction.js [HOST:PORT]
import path from "node:path";
import grpc from "@grpc/grpc-js";
import loader from "@grpc/proto-loader";

const definition = loader.loadSync("preferencenet/v1/auction.proto", {
  includeDirs: [path.join(import.meta.dirname, "../../proto")],
  longs: String, // Seeds and micros are 64-bit, which a JavaScript number cannot hold.
  enums: String,
  arrays: true,
});
const { AuctionService } = grpc.loadPackageDefinition(definition).preferencenet.v1;
const address = process.argv[2] ?? "127.0.0.1:50051";
const client = new AuctionService(address, grpc.credentials.createInsecure());

const request = {
  mechanism: "feed",
  seed: "7",
  bids: [
    { bidderId: "acme", priceMicros: { women: 900000, men: 800000 } },
    { bidderId: "zenith", priceMicros: { women: 400000, men: 600000 } },
  ],
};

client.runAuction(request, { deadline: Date.now() + 10000 }, (error, response) => {
  client.close();
  if (error) {
    console.error(error.message);
    process.exitCode = 1;
    return;
  }
  for (const award of response.awards) {
    console.log(`${award.bidderId} wins ${award.slotId} at ${award.priceMicros} micros`);
  }
});
